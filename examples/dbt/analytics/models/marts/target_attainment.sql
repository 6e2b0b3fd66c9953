select revenue.region, revenue.month, revenue.revenue, round(revenue.revenue / targets.monthly_target, 3) as attained
from {{ ref('monthly_revenue') }} as revenue
join {{ ref('stg_targets') }} as targets on revenue.region = targets.region
