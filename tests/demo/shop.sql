-- The shop's side: a checkout writes its order and its event in one transaction, with a plain INSERT.

CREATE TABLE customers (name text PRIMARY KEY, visits integer NOT NULL DEFAULT 0);
CREATE TABLE orders (
    id       integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer text NOT NULL REFERENCES customers,
    drink    text NOT NULL,
    cents    integer NOT NULL
);

CREATE FUNCTION checkout(who text, what text, price integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    placed integer;
BEGIN
    -- Writing the customer's row first locks the aggregate, which puts its events in order.
    INSERT INTO customers VALUES (who, 1)
        ON CONFLICT (name) DO UPDATE SET visits = customers.visits + 1;
    INSERT INTO orders (customer, drink, cents) VALUES (who, what, price) RETURNING id INTO placed;
    INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
        VALUES ('customer', who, 'OrderPlaced',
                jsonb_build_object('order', placed, 'customer', who, 'drink', what, 'cents', price));
    RETURN placed;
END
$$;
