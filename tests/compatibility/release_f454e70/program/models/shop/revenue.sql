-- Revenue by customer.
-- incremental = "required"
-- owners = ["team:finance"]
-- expect.is_positive = {warn = "revenue > 0"}
SELECT customer, sum(total) AS revenue FROM shop.orders GROUP BY ALL
