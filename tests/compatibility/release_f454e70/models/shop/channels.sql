-- Keywords serve as names here, and as keys of a JSON path.
select v:date::string as date, count(*) as rows from (select try_parse_json(details) as v from shop.orders) group by all
