-- The highest bids of each 10 seconds.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE TABLE {name} AS
  SELECT auction, bidder, price, date_time, extra FROM bid
  QUALIFY rank() OVER (PARTITION BY epoch_ms(date_time) - epoch_ms(date_time) % 10000 ORDER BY price DESC) = 1;
