SELECT my_udf(cents) FROM orders;
-- full: Because of the function my_udf, which lakehouse does not know.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT id, percent_rank() OVER (ORDER BY cents) FROM orders;
-- full: Because of percent_rank() OVER (ORDER BY cents), which has no PARTITION BY.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT skewness(f) FROM orders GROUP BY customer;
-- full: Because of a result whose columns all depend on the order of rows. Select its key too.
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT hash(*) FROM orders;
-- full: Because of the star in hash(*).
-- reads: All of shop.orders. It writes only the rows that differ.

SELECT * FROM (SELECT user, session_window.start AS opens, count(*) AS n FROM shown
  GROUP BY session_window(t, '5 minutes'), user) WHERE opens > '2026-03-01';
-- full: Because of a condition that may test the start or the end of a session.
-- reads: All of raw.shown. It writes only the rows that differ.

TABLE orders;
-- full: Because of a form that only Spark may know, or else a mistake, in line 1: Syntax error at 'TABLE'.
-- reads: All of shop.orders. It writes only the rows that differ.
