select
    *,
    total < 0 as is_refund,
    case when total < 0 then 'refund' when total >= {{ var('large_order') }} then 'large' else 'small' end as size,
    datediff(deliver_on, placed_on) as days_to_deliver
from {{ ref('stg_orders') }}
