select trunc(first_order_on, 'month') as cohort, region, count(*) as customers, sum(spent) as spent
from {{ ref('customers') }}
where orders > 0
group by 1, 2
