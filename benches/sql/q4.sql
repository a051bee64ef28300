-- The average winning bid of each category.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');
CREATE TABLE auction (id BIGINT PRIMARY KEY, category BIGINT, date_time TIMESTAMP, expires TIMESTAMP)
  WITH (topic = '{auction}');

CREATE TABLE {name} AS
  SELECT category, avg(winning) AS average
  FROM (
    SELECT a.category, max(b.price) AS winning
    FROM bid b JOIN auction a ON b.auction = a.id
    WHERE b.date_time BETWEEN a.date_time AND a.expires
    GROUP BY a.id, a.category
  )
  GROUP BY category;
