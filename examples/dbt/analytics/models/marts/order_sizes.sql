select
    country,
    {% for size in ['small', 'large', 'refund'] %}
    count_if(size = '{{ size }}') as {{ size }}_orders,
    {% endfor %}
    avg(days_to_deliver) as mean_days_to_deliver
from {{ ref('orders') }}
group by country
