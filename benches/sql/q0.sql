-- Pass through.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE STREAM {name} AS SELECT auction, bidder, price, date_time, extra FROM bid;
