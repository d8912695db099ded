-- The consumers' side. No table has a unique key on the order, so only the inbox stands between a
-- duplicate and a second charge.

CREATE TABLE charges (arrival serial, order_id integer NOT NULL, customer text NOT NULL, cents integer NOT NULL);
CREATE TABLE stock_used (arrival serial, order_id integer NOT NULL, customer text NOT NULL, drink text NOT NULL);
CREATE TABLE messages (arrival serial, order_id integer NOT NULL, customer text NOT NULL, body text NOT NULL);
