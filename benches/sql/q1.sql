-- Currency conversion.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE STREAM {name} AS SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid;
