select *
from {{ ref('orders') }}
where not is_refund
