select country, region, tax_rate
from {{ ref('countries') }}
