select {{ columns_but(source('shop', 'customers'), ['id', 'notes']) }}, id as customer_id
from {{ source('shop', 'customers') }}
