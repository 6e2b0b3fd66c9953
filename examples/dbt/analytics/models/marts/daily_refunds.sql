select placed_on, region, count(*) as refunds, {{ money('-sum(total)') }} as refunded
from {{ ref('int_refunds') }}
group by placed_on, region
