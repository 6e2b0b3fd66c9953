sources:
  - name: shop
    tables:
      - name: orders
      - name: customers
