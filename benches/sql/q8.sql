-- New users: those who opened an auction in the same 10 seconds in which they registered.
CREATE STREAM person (id BIGINT, name TEXT, date_time TIMESTAMP) WITH (topic = '{person}', timestamp = 'date_time');
CREATE STREAM auction (seller BIGINT, date_time TIMESTAMP) WITH (topic = '{auction}', timestamp = 'date_time');

CREATE TABLE {name} AS
  SELECT p.id, p.name, p.window_start
  FROM (SELECT id, name, window_start FROM tumble(person, INTERVAL '10 seconds') GROUP BY id, name, window_start) p
  JOIN (SELECT seller, window_start FROM tumble(auction, INTERVAL '10 seconds') GROUP BY seller, window_start) a
    ON p.id = a.seller AND p.window_start = a.window_start;
