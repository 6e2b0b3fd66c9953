{{ config(materialized='view') }}

select region, sum(refunded) as refunded
from {{ ref('daily_refunds') }}
group by region
