{{ config(materialized='view') }}

select customer_id, name, last_order_on
from {{ ref('customers') }}
where last_order_on < current_date - interval 60 days
