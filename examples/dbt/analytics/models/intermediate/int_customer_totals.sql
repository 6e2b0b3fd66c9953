select
    customer_id,
    count(*) as orders,
    {{ money('sum(total)') }} as spent,
    min(placed_on) as first_order_on,
    max(placed_on) as last_order_on
from {{ ref('int_orders_classified') }}
group by customer_id
