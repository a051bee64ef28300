-- The highest bids of each 10 seconds. A final result has its window's last instant as its event time.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE STREAM {name}_highest AS
  SELECT window_start, max(price) AS price FROM tumble(bid, INTERVAL '10 seconds') GROUP BY window_start EMIT FINAL;

CREATE STREAM {name} AS
  SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
  FROM bid b JOIN {name}_highest h
    ON b.price = h.price AND b.date_time > h._timestamp - INTERVAL '10 seconds' AND b.date_time <= h._timestamp;
