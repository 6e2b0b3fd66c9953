SELECT my_udf(cents) FROM orders;
-- full: Because of the function my_udf, which lakehouse does not know.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT stddev(cents) FROM orders;
-- full: Because of an aggregate without GROUP BY.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT id, rank() OVER (ORDER BY cents) FROM orders;
-- full: Because of rank() OVER (ORDER BY cents), which has no PARTITION BY.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT id FROM orders WHERE cents > (SELECT avg(cents) FROM orders);
-- full: Because of the subquery (SELECT avg(cents) FROM orders), which no equality ties to the rows that it affects.
-- reads: All of shop.orders. It writes only the rows that differ. It stores a subquery's totals, if they sum up many
--   rows.

SELECT id FROM orders LEFT JOIN customers ON customer < number;
-- full: A change in shop.customers computes everything, because of LEFT JOIN customers ON customer < number, which no
--   equality ties to the rows that it affects. Other changes are followed by keys.
-- reads: The changes of shop.orders, and the old and new input for those keys.

SELECT id FROM orders LIMIT 3;
-- full: Because of LIMIT 3.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT stddev(f) FROM orders GROUP BY customer;
-- full: Because of a result whose columns all depend on the order of rows. Select its key too.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT hash(*) FROM orders;
-- full: Because of the star in hash(*).
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT * FROM (SELECT user, session_window.start AS opens, count(*) AS n FROM shown
  GROUP BY session_window(t, '5 minutes'), user) WHERE opens > '2026-03-01';
-- full: Because of a condition that may test the start or the end of a session.
-- reads: All of raw.shown. It writes only the rows that differ.
