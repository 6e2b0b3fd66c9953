SELECT id FROM orders WHERE cents > 0 UNION ALL SELECT number FROM customers;
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders and shop.customers.

SELECT id, country FROM orders JOIN customers ON customer = number;
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders and shop.customers. It looks rows up in shop.orders by customer; shop.customers by
--   number.

SELECT id, country FROM orders JOIN customers ON string(customer) = lower(country);
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders and shop.customers. It scans shop.orders by string(customer); shop.customers by
--   lower(country).

SELECT a.id, b.id AS other FROM orders a JOIN orders b ON a.f = b.f;
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders. It scans shop.orders by f.

SELECT id, country FROM (SELECT id FROM orders UNION ALL SELECT customer FROM orders) JOIN customers ON id = number;
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders and shop.customers. It looks rows up in shop.orders by id, customer; shop.customers
--   by number.

SELECT id, cents FROM orders ORDER BY cents DESC, id LIMIT 3;
-- rows: Unless one of them goes, the first 3 rows are among the stored and the new.
-- reads: The changes of shop.orders, and its stored rows. If one of those goes, it reads everything.

SELECT t, upper(user) FROM shown;
-- rows: Each row is computed alone, and keeps the event time t.
-- reads: The new rows of raw.shown.

SELECT id FROM orders WHERE cents > (SELECT avg(cents) FROM orders);
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders. It stores a subquery's totals. When a value in cents > (SELECT avg(cents) FROM
--   orders) moves, it scans for the rows that cross it.

SELECT id FROM orders LIMIT 3;
-- rows: Unless one of them goes, the first 3 rows are among the stored and the new.
-- reads: The changes of shop.orders, and its stored rows. If one of those goes, it reads everything.

SELECT id, cents / sum(cents) OVER () AS share FROM orders;
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders. It stores a subquery's totals. When a value changes that bears on all rows, such
--   as a total, it reads all rows.

SELECT id FROM orders ORDER BY cents LIMIT 3 OFFSET 2;
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders. It stores the first rows under LIMIT 3, and looks at all if one of those goes.

SELECT * FROM (SELECT id, cents, f FROM orders) UNPIVOT (v FOR name IN (cents, f));
-- rows: The query can be run on the changed rows.
-- reads: The changes of shop.orders.
