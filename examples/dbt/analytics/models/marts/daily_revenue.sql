{{ config(materialized='incremental', incremental_strategy='insert_overwrite', partition_by='placed_on') }}

select
    country,
    region,
    count(*) as orders,
    {{ money('sum(total)') }} as revenue,
    {{ money('sum(tax)') }} as tax,
    placed_on
from {{ ref('int_sales') }}
{% if is_incremental() %}
where placed_on >= current_date - interval 3 days
{% endif %}
group by country, region, placed_on
