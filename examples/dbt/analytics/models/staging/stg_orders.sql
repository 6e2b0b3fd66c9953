select id as order_id, customer_id, total, placed_at, cast(placed_at as date) as placed_on, deliver_on
from {{ source('shop', 'orders') }}
