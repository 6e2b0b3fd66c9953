select
    orders.order_id,
    orders.customer_id,
    orders.placed_on,
    orders.total,
    {{ money('orders.total * customers.tax_rate') }} as tax,
    orders.is_refund,
    orders.size,
    orders.days_to_deliver,
    customers.country,
    customers.region
from {{ ref('int_orders_classified') }} as orders
left join {{ ref('int_customers_located') }} as customers on orders.customer_id = customers.customer_id
