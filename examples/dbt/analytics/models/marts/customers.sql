select
    customers.customer_id,
    customers.name,
    customers.country,
    customers.region,
    coalesce(totals.orders, 0) as orders,
    coalesce(totals.spent, 0) as spent,
    totals.first_order_on,
    totals.last_order_on
from {{ ref('int_customers_located') }} as customers
left join {{ ref('int_customer_totals') }} as totals on customers.customer_id = totals.customer_id
