-- The public read functions.
--
-- A query is `anycompatible`, which takes jsonb, a vector, an array or a whole row, and reads an uncast literal
-- as text. JIT is off because every call plans anew, and floats print in full because they travel as text.

CREATE OR REPLACE FUNCTION knn.neighbors(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                              exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL,
                              radius float8 DEFAULT NULL)
RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE ROWS 10 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    fast record;
    has_failed boolean;
    plan knn._search_plan;
    point knn._point;
BEGIN
    IF num_nonnulls(filter, settings, features, radius) = 0 THEN
        fast := knn._fast_search(dataset, query, k, false, exact);
        IF fast.neighbors IS NOT NULL THEN
            RETURN QUERY SELECT * FROM knn._listed_neighbors(fast.neighbors, fast.exact);
            RETURN;
        END IF;
        has_failed := fast.has_searched;
    END IF;
    plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => false, is_general => has_failed);
    point := knn._query_point(plan.space, query);
    IF NOT point IS NULL THEN
        RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, point, k, radius);
    END IF;
END $$;
COMMENT ON FUNCTION knn.neighbors IS
    'The k stored rows nearest to a query (jsonb, vector, array or literal), or all within a radius, by distance and then id.';

CREATE OR REPLACE FUNCTION knn.neighbors_of(dataset text, id anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                 exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL,
                                 radius float8 DEFAULT NULL)
RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE ROWS 10 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    -- Given settings, even none, the plan locks and checks the table, from which the row is read.
    plan knn._search_plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(coalesce(settings, '{}'), features), voting => false);
BEGIN
    IF id IS NOT NULL THEN
        plan.options := knn._leaving_out(plan.space, plan.options, id::text);
        RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, knn._stored_point(plan.space, id::text), k, radius);
    END IF;
END $$;
COMMENT ON FUNCTION knn.neighbors_of IS 'The k rows nearest to the stored row with this id, or all within a radius, itself left out.';

CREATE OR REPLACE FUNCTION knn.votes(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                          exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL)
RETURNS TABLE (label text, share float8)
LANGUAGE plpgsql STABLE ROWS 3 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    plan knn._search_plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => true);
    asked record;
BEGIN
    IF (plan.options).averages THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset %L is a regression, which has no labels to vote for', dataset),
            HINT = 'Use knn.predict_value.';
    END IF;
    asked := knn._for_query(plan, knn._query_point(plan.space, query));
    IF (asked.point).numbers IS NOT NULL THEN
        RETURN QUERY SELECT * FROM knn._vote_shares(knn._voting_space(asked.plan, asked.point), plan.settings,
                                                    knn._voters(asked.plan, asked.point, k), (plan.options).k);
    END IF;
END $$;
COMMENT ON FUNCTION knn.votes IS 'Each label''s share of the vote on a query. The winner comes first.';

CREATE OR REPLACE FUNCTION knn.predict(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                            exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
BEGIN
    RETURN knn._predict(dataset, query, k, filter, exact, knn._call_settings(settings, features), needs_number => false);
END $$;
COMMENT ON FUNCTION knn.predict IS
    'The label that a query''s neighbours vote for, or for regression their mean, as text. Null if no row votes.';

CREATE OR REPLACE FUNCTION knn.predict_value(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                  exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
BEGIN
    RETURN knn._predict(dataset, query, k, filter, exact, knn._call_settings(settings, features), needs_number => true);
END $$;
COMMENT ON FUNCTION knn.predict_value IS 'knn.predict as a number: the weighted mean of the neighbours'' targets.';
