select *
from {{ ref('orders') }}
where is_refund
