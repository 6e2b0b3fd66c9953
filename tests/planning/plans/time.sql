SELECT window.start, count(*) FROM shown GROUP BY window(t, '1 hour'), user;
-- time: Counted from its start, a row depends only on raw.shown from 0s before to 1h after. A window's rows are updated
--   as its input comes.
-- reads: The inputs within that reach of the times that it writes.

SELECT s.t, p.id FROM shown s JOIN plays p ON s.user = p.user AND p.t BETWEEN s.t AND s.t + INTERVAL 6 HOURS;
-- time: Counted from its t, a row depends only on raw.shown at that time, and raw.plays from 0s before to 6h after.
--   Rows are appended as they come.
-- reads: The inputs within that reach of the times that it writes. It looks rows up in raw.shown by user; raw.plays by
--   user.

SELECT s.t, p.id FROM shown s LEFT JOIN plays p ON s.user = p.user AND p.t BETWEEN s.t AND s.t + INTERVAL 6 HOURS;
-- time: Counted from its t, a row depends only on raw.shown at that time, and raw.plays from 0s before to 6h after. A
--   row is written once the watermarks have passed all that it can depend on.
-- reads: The inputs within that reach of the times that it writes. It looks rows up in raw.shown by user; raw.plays by
--   user.

SELECT date_trunc('HOUR', t) AS hour, count(*) AS shown, count_if(was_played) AS plays
FROM (
    SELECT *, EXISTS (SELECT 1 FROM plays p WHERE p.user = s.user AND p.t BETWEEN s.t AND s.t + INTERVAL 6 HOURS) AS was_played
    FROM shown s)
GROUP BY ALL;
-- time: Counted from its hour, a row depends only on raw.shown from 0s before to 1h after, and raw.plays from 0s before
--   to 7h after. A window's rows are updated as its input comes.
-- reads: The new rows, and the stored totals of their windows. It looks rows up in raw.shown by user; raw.plays by
--   user.
