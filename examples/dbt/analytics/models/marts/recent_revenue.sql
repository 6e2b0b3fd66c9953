{{ config(materialized='view') }}

select region, sum(revenue) as revenue
from {{ ref('daily_revenue') }}
where placed_on > current_date - interval 30 days
group by region
