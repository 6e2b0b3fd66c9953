{{ config(materialized='view') }}

select region, trunc(placed_on, 'month') as month, sum(orders) as orders, sum(revenue) as revenue
from {{ ref('daily_revenue') }}
group by 1, 2
