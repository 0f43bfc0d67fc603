-- The public read functions.
--
-- A query is `anycompatible`, which takes jsonb, a vector, an array or a whole row, and reads an uncast literal
-- as text. JIT is off because every call plans anew, and floats print in full because they travel as text.

CREATE OR REPLACE FUNCTION knn.neighbors(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                              exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE ROWS 10 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    call knn._call;
    hits knn._hit[];
    hit knn._hit;
BEGIN
    IF pg_typeof(query) IN ('@vector@.vector'::regtype, 'real[]', 'float8[]') AND exact IS NOT TRUE
       AND num_nonnulls(filter, settings) = 0 AND num_nonnulls(query) = 1 THEN
        hits := knn._shortcut(dataset, query, k);
    END IF;
    IF hits IS NOT NULL THEN
        FOR rank IN 1 .. cardinality(hits) LOOP
            hit := hits[rank];
            RETURN NEXT ROW(rank, hit.id, hit.target, hit.distance, hit.data, false)::knn.neighbor;
        END LOOP;
        RETURN;
    END IF;
    call := knn._call_for(knn._described(dataset, settings), k, filter, exact, voting => false);
    IF num_nonnulls(query) = 1 THEN
        RETURN QUERY SELECT * FROM knn._neighbor_rows(call, knn._point_of(call.space, query));
    END IF;
END $$;
COMMENT ON FUNCTION knn.neighbors IS
    'The k stored rows nearest to a query (jsonb, vector, array or literal), by distance and then id.';

CREATE OR REPLACE FUNCTION knn.neighbors_of(dataset text, id anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                 exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE ROWS 10 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    call knn._call := knn._call_for(knn._described(dataset, settings), k, filter, exact, voting => false);
BEGIN
    IF id IS NOT NULL THEN
        call.ask := knn._without(call.space, call.ask, id::text);
        RETURN QUERY SELECT * FROM knn._neighbor_rows(call, knn._stored_point(call.space, id::text));
    END IF;
END $$;
COMMENT ON FUNCTION knn.neighbors_of IS 'The k rows nearest to the stored row with this id, itself left out.';

CREATE OR REPLACE FUNCTION knn.votes(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                          exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS TABLE (label text, share float8)
LANGUAGE plpgsql STABLE ROWS 3 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    call knn._call := knn._call_for(knn._described(dataset, settings), k, filter, exact, voting => true);
BEGIN
    IF (call.ask).averaging THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset %L is a regression, which has no labels to vote for', dataset),
            HINT = 'Use knn.predict_value.';
    ELSIF num_nonnulls(query) = 1 THEN
        RETURN QUERY SELECT * FROM knn._tally(call.space, call.settings,
                                              knn._voters(call, knn._point_of(call.space, query), k), (call.ask).k);
    END IF;
END $$;
COMMENT ON FUNCTION knn.votes IS 'Each label''s share of the vote on a query. The winner comes first.';

CREATE OR REPLACE FUNCTION knn._predicted(call knn._call, query anyelement, k int) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN num_nonnulls(query) = 1 THEN
        knn._answer(call.space, call.settings, knn._voters(call, knn._point_of(call.space, query), k), call.ask) END;
END $$;

CREATE OR REPLACE FUNCTION knn.predict(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                            exact boolean DEFAULT false, settings jsonb DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
BEGIN
    RETURN knn._predicted(knn._call_for(knn._described(dataset, settings), k, filter, exact, voting => true), query, k);
END $$;
COMMENT ON FUNCTION knn.predict IS
    'The label that a query''s neighbours vote for, or for regression their mean, as text. Null if no row votes.';

CREATE OR REPLACE FUNCTION knn.predict_value(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                  exact boolean DEFAULT false, settings jsonb DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    call knn._call := knn._call_for(knn._described(dataset, settings), k, filter, exact, voting => true);
BEGIN
    IF (call.space).target ->> 'type' NOT IN ('integer', 'float') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The target of dataset %L is not a number', dataset),
            HINT = 'Use knn.predict, which returns the label as text.';
    END IF;
    RETURN knn._predicted(call, query, k);
END $$;
COMMENT ON FUNCTION knn.predict_value IS 'knn.predict as a number: the weighted mean of the neighbours'' targets.';
