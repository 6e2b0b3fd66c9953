select customer_id, name, country, spent
from {{ ref('customers') }}
order by spent desc, customer_id
limit 20
