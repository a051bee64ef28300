-- Selection.
CREATE STREAM bid (auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra TEXT)
  WITH (topic = '{bid}', timestamp = 'date_time');

CREATE STREAM {name} AS SELECT auction, price FROM bid WHERE auction % 123 = 0;
