-- Local item suggestion: who sells in category 10, in three states. Either side of the join may come first.
CREATE TABLE person (id BIGINT PRIMARY KEY, name TEXT, city TEXT, state TEXT) WITH (topic = '{person}');
CREATE TABLE auction (id BIGINT PRIMARY KEY, seller BIGINT, category BIGINT) WITH (topic = '{auction}');

CREATE TABLE {name} AS
  SELECT p.name, p.city, p.state, a.id
  FROM (SELECT id, seller FROM auction WHERE category = 10) a
  JOIN (SELECT * FROM person WHERE state IN ('or', 'id', 'ca')) p ON a.seller = p.id;
