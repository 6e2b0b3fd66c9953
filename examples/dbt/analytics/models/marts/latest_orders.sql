with numbered as (
    select *, row_number() over (partition by customer_id order by placed_at desc, order_id desc) as recency
    from {{ ref('stg_orders') }}
)

select customer_id, order_id, placed_at, total
from numbered
where recency = 1
