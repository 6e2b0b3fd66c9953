models:
  - name: orders
    description: Each order, with its tax and the country that its customer lives in now.
    config:
      meta:
        owner: finance
    columns:
      - name: order_id
        description: The order's number in the shop.
        data_tests: [unique, not_null]
      - name: customer_id
        data_tests:
          - relationships:
              arguments:
                to: ref('customers')
                field: customer_id
              config:
                severity: warn
      - name: size
        data_tests:
          - accepted_values:
              arguments:
                values: [small, large, refund]
  - name: customers
    description: Each customer, with all that she has ordered.
    columns:
      - name: customer_id
        data_tests: [unique]
  - name: overview
    description: One row for each region.
