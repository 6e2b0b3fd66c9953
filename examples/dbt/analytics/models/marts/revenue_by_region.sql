{% set found = run_query('select distinct region from ' ~ ref('countries')) %}

select
    month,
    {% for region in (found.columns[0].values() if execute else []) | sort %}
    sum(case when region = '{{ region }}' then revenue else 0 end) as {{ region | lower }},
    {% endfor %}
    sum(revenue) as everywhere
from {{ ref('monthly_revenue') }}
group by month
