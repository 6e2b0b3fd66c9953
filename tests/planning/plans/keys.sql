SELECT customer, skewness(f) FROM orders GROUP BY 1;
-- keys: A change leads to some values of customer, whose rows are computed again.
-- reads: The changes of shop.orders, and the input for those values. It looks rows up in shop.orders by customer.

SELECT DISTINCT customer FROM orders;
-- keys: A change leads to some values of customer, whose rows are computed again.
-- reads: The changes of shop.orders, and the input for those values. It looks rows up in shop.orders by customer.

SELECT * FROM customers WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer = number);
-- keys: A change leads to some keys, whose rows are computed before and after it.
-- reads: The changes of shop.orders and shop.customers, and the old and new input for those keys. It looks rows up in
--   shop.customers by number; shop.orders by customer.

SELECT id, number FROM orders FULL JOIN customers ON customer = number;
-- keys: A change leads to some keys, whose rows are computed before and after it.
-- reads: The changes of shop.orders and shop.customers, and the old and new input for those keys. It looks rows up in
--   shop.orders by customer; shop.customers by number.

SELECT *, rank() OVER (PARTITION BY customer ORDER BY cents) FROM orders;
-- keys: A change leads to some values of customer, whose rows are computed again.
-- reads: The changes of shop.orders, and the input for those values. It looks rows up in shop.orders by customer.

SELECT user, count(*) FROM shown GROUP BY session_window(t, '5 minutes'), user;
-- keys: A change leads to some values of user, whose rows are computed again.
-- reads: The changes of raw.shown, and the input for those values. It looks rows up in raw.shown by user.

SELECT * FROM (SELECT user, session_window.start AS opens, count(*) AS n FROM shown
  GROUP BY session_window(t, '5 minutes'), user) WHERE n > 1;
-- keys: A change leads to some values of user, whose rows are computed again.
-- reads: The changes of raw.shown, and the input for those values. It looks rows up in raw.shown by user.

SELECT id FROM orders LEFT JOIN customers ON customer < number;
-- keys: A change leads to some keys, whose rows are computed before and after it.
-- reads: The changes of shop.orders and shop.customers, and the old and new input for those keys. For LEFT JOIN
--   customers ON customer < number, which has no equality, it scans both sides.

SELECT * FROM (SELECT id, rank() OVER (ORDER BY cents) AS n FROM orders) WHERE n <= 3;
-- keys: A change leads to some keys, whose rows are computed before and after it.
-- reads: The changes of shop.orders, and the old and new input for those keys. It stores the first rows under rank()
--   OVER (ORDER BY cents), and looks at all if one of those goes.

SELECT c.number, s.id FROM customers c LEFT JOIN (orders o JOIN shown s ON s.n = o.id) ON o.customer = c.number;
-- keys: A change leads to some keys, whose rows are computed before and after it.
-- reads: The changes of raw.shown, shop.orders and shop.customers, and the old and new input for those keys. It looks
--   rows up in raw.shown by n; shop.orders by id, customer; shop.customers by number.

SELECT id, sum(n) OVER (ORDER BY t) AS so_far FROM shown;
-- keys: A change leads to some keys, whose rows are computed before and after it.
-- reads: The changes of raw.shown, and the old and new input for those keys. It stores a subquery's totals. It reads
--   the rows from the first changed t on.
