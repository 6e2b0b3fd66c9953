{{ config(materialized='view') }}

select country, placed_on, sum(revenue) over (partition by country order by placed_on) as revenue_so_far
from {{ ref('daily_revenue') }}
