CREATE TABLE orders (id integer PRIMARY KEY, item text NOT NULL);
CREATE TABLE ledger (order_id integer NOT NULL, cents integer NOT NULL);
