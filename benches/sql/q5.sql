-- Hot items: the auctions with the most bids in the last 10 seconds, every 2 seconds.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE TABLE {name} AS
  SELECT auction, count(*) AS num, window_start
  FROM hop(bid, INTERVAL '10 seconds', INTERVAL '2 seconds')
  GROUP BY auction, window_start
  QUALIFY rank() OVER (PARTITION BY window_start ORDER BY count(*) DESC) = 1;
