-- Hot items: the auctions with the most bids in the last 10 seconds, every 2 seconds.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE TABLE {name} AS
  WITH counts AS (
    SELECT auction, window_start, count(*) AS num
    FROM hop(bid, INTERVAL '10 seconds', INTERVAL '2 seconds')
    GROUP BY auction, window_start
  )
  SELECT c.auction, c.num, c.window_start
  FROM counts c JOIN (SELECT window_start, max(num) AS most FROM counts GROUP BY window_start) m
    ON c.window_start = m.window_start AND c.num >= m.most;
