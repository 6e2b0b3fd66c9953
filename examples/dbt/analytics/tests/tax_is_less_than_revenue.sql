select *
from {{ ref('daily_revenue') }}
where tax > revenue
