with customers as (
    select region, sum(customers) as customers from {{ ref('cohorts') }} group by region
),

attainment as (
    select region, sum(revenue) as revenue, max(attained) as best_attained
    from {{ ref('target_attainment') }}
    group by region
)

select
    attainment.region,
    customers.customers,
    attainment.revenue,
    recent.revenue as revenue_in_30_days,
    refunds.refunded,
    attainment.best_attained
from attainment
left join customers on attainment.region = customers.region
left join {{ ref('recent_revenue') }} as recent on attainment.region = recent.region
left join {{ ref('regional_refunds') }} as refunds on attainment.region = refunds.region
