select region, {{ money('monthly_target') }} as monthly_target
from {{ ref('targets') }}
