name: analytics
version: "1.0.0"
profile: analytics

vars:
  large_order: 300

models:
  analytics:
    staging:
      +materialized: view
    intermediate:
      +materialized: ephemeral
    marts:
      +materialized: table
      +tags: [marts]

seeds:
  analytics:
    countries:
      +column_types:
        tax_rate: decimal(4,3)

flags:
  send_anonymous_usage_stats: false
