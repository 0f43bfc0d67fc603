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
    plan knn._search_plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => false);
    point knn._point := knn._query_point(plan.space, query);
BEGIN
    IF point IS NULL THEN
        RETURN;
    ELSIF radius IS NULL THEN
        RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, point);
    ELSE
        RETURN QUERY SELECT * FROM knn._neighbor_rows_within(plan, point, k, radius);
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
    plan knn._search_plan := knn._plan_search(knn._describe_with(dataset, knn._call_settings(settings, features)), k, filter, exact, voting => false);
BEGIN
    IF id IS NOT NULL THEN
        plan.options := knn._leaving_out(plan.space, plan.options, id::text);
        IF radius IS NULL THEN
            RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, knn._stored_point(plan.space, id::text));
        ELSE
            RETURN QUERY SELECT * FROM knn._neighbor_rows_within(plan, knn._stored_point(plan.space, id::text), k, radius);
        END IF;
    END IF;
END $$;
COMMENT ON FUNCTION knn.neighbors_of IS 'The k rows nearest to the stored row with this id, or all within a radius, itself left out.';

CREATE OR REPLACE FUNCTION knn.votes(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                          exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL)
RETURNS TABLE (label text, share float8)
LANGUAGE plpgsql STABLE ROWS 3 COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    plan knn._search_plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => true);
    point knn._point;
    partial record;
BEGIN
    IF (plan.options).averages THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset %L is a regression, which has no labels to vote for', dataset),
            HINT = 'Use knn.predict_value.';
    END IF;
    point := knn._query_point(plan.space, query);
    IF NOT point IS NULL THEN
        IF knn._may_be_partial(plan.description, point) THEN
            partial := knn._for_query(plan, point);
            plan := partial.plan;
            point := partial.point;
        END IF;
        RETURN QUERY SELECT * FROM knn._vote_shares(knn._voting_space(plan, point), plan.settings, knn._voters(plan, point, k),
                                                    (plan.options).k);
    END IF;
END $$;
COMMENT ON FUNCTION knn.votes IS 'Each label''s share of the vote on a query. The winner comes first.';

CREATE OR REPLACE FUNCTION knn.predict(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                            exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
BEGIN
    RETURN knn._predict(knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => true), query, k);
END $$;
COMMENT ON FUNCTION knn.predict IS
    'The label that a query''s neighbours vote for, or for regression their mean, as text. Null if no row votes.';

CREATE OR REPLACE FUNCTION knn.predict_value(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                  exact boolean DEFAULT false, settings jsonb DEFAULT NULL, features text[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql STABLE COST 10000 SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    plan knn._search_plan := knn._plan_call(dataset, k, filter, exact, knn._call_settings(settings, features), voting => true);
BEGIN
    IF (plan.space).target ->> 'type' NOT IN ('integer', 'float') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The target of dataset %L is not a number', dataset),
            HINT = 'Use knn.predict, which returns the label as text.';
    END IF;
    RETURN knn._predict(plan, query, k);
END $$;
COMMENT ON FUNCTION knn.predict_value IS 'knn.predict as a number: the weighted mean of the neighbours'' targets.';
