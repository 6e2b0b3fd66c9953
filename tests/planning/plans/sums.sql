SELECT country, mean(cents) FROM orders JOIN customers ON customer = number GROUP BY ALL HAVING count(*) > 1;
-- sums: Its aggregates for each country can be merged with those of the changed rows.
-- reads: The changes of shop.orders and shop.customers, and the totals of their groups in its memory. It looks rows up
--   in shop.orders by customer; shop.customers by number.

SELECT country, sum(cents) FROM orders JOIN customers ON customer = number GROUP BY ROLLUP(country);
-- sums: Its aggregates for each country can be merged with those of the changed rows.
-- reads: The changes of shop.orders and shop.customers, and all the totals in its memory, from which the rest of the
--   query is computed. It looks rows up in shop.orders by customer; shop.customers by number.

SELECT customer, sum(cents) AS cents FROM orders GROUP BY customer;
-- sums: Its aggregates for each customer can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and the stored rows of their groups.

SELECT count(DISTINCT customer) FROM orders;
-- sums: Its aggregates for each customer can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and all the totals in its memory, from which the rest of the query is computed.

SELECT median(cents), percentile(cents, array(0.5, 0.95)) FROM orders;
-- sums: Its aggregates for each cents can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and all the totals in its memory, from which the rest of the query is computed.

SELECT customer, median(cents) FROM orders GROUP BY ROLLUP (customer);
-- sums: Its aggregates for each customer, cents can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and all the totals in its memory, from which the rest of the query is computed.

SELECT stddev(cents) FROM orders;
-- sums: Its aggregates can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and all the totals in its memory, from which the rest of the query is computed.

SELECT * FROM (SELECT customer, id % 2 AS odd, cents FROM orders) PIVOT (sum(cents) FOR odd IN (0, 1));
-- sums: Its aggregates for each customer, odd can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and all the totals in its memory, from which the rest of the query is computed.

SELECT customer FROM orders GROUP BY 1 HAVING sum(cents) > (SELECT sum(cents) / 100 FROM orders);
-- sums: Its aggregates for each customer can be merged with those of the changed rows.
-- reads: The changes of shop.orders, and all the totals in its memory, from which the rest of the query is computed. It
--   stores a subquery's totals.
