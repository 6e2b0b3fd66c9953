select customers.customer_id, customers.name, customers.country, countries.region, countries.tax_rate
from {{ ref('stg_customers') }} as customers
left join {{ ref('stg_countries') }} as countries on customers.country = countries.country
