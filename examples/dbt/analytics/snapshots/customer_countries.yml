snapshots:
  - name: customer_countries
    description: Where each customer has lived.
    relation: ref('stg_customers')
    config:
      unique_key: customer_id
      strategy: check
      check_cols: [country]
      hard_deletes: invalidate
