-- Which distances tie, and the k nearest of some candidates. search/ties.py defines ties.

-- The largest value that is within the tie tolerance of this one.
CREATE OR REPLACE FUNCTION knn._with_tolerance(value float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN value / (1 - 1e-9::float8);

-- The largest distance that can tie with this one, or show that its ties chain.
CREATE OR REPLACE FUNCTION knn._lookahead(distance float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN distance / (1 - 3e-9::float8);

-- Sorted candidates up to the end of the k-th row's tie, each with the least distance in its own tie.
CREATE OR REPLACE FUNCTION knn._tie_distances(candidates knn._candidate_row[], k int)
RETURNS TABLE (candidate knn._candidate_row, tie_distance float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    distances float8[] := ARRAY(SELECT distance FROM unnest(candidates));
    i int := 0;
    run_end int := 0;
    tolerance float8;
    rows_seen bigint := 0;
BEGIN
    FOREACH candidate IN ARRAY candidates LOOP
        i := i + 1;
        IF i > run_end OR candidate.distance * (1 - tolerance) > tie_distance THEN
            EXIT WHEN rows_seen >= k;
            tie_distance := candidate.distance;
        END IF;
        IF i > run_end THEN
            run_end := i;
            WHILE distances[run_end + 1] * (1 - 1e-9::float8) <= distances[run_end] LOOP
                run_end := run_end + 1;
            END LOOP;
            tolerance := CASE WHEN distances[run_end] * (1 - 1e-9::float8) <= tie_distance THEN 1e-9 ELSE 1e-12 END;
        END IF;
        rows_seen := rows_seen + candidate.count;
        RETURN NEXT;
    END LOOP;
END $$;

-- The first k of sorted candidates: by distance, and by id among distances that tie.
CREATE OR REPLACE FUNCTION knn._first_k(candidates knn._candidate_row[], k int) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    previous float8 := -1;
    each knn._candidate_row;
BEGIN
    FOREACH each IN ARRAY candidates[:k + 1] LOOP
        IF each.distance <= knn._lookahead(previous) THEN
            RETURN ARRAY(SELECT candidate FROM knn._tie_distances(candidates, k)
                         ORDER BY tie_distance, (candidate).integer_id, (candidate).id COLLATE "C" LIMIT k);
        END IF;
        previous := each.distance;
    END LOOP;
    RETURN candidates[:k];
END $$;

-- The neighbours among sorted candidates that include them all. Where ties are shared, those are also the rows that
-- tie with the k-th, and the rows of one tie all get the least of their distances.
CREATE OR REPLACE FUNCTION knn._select_neighbors(candidates knn._candidate_row[], options knn._search_options)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    previous float8 := -1;
    rows_seen bigint := 0;
    selected int := 0;
    each knn._candidate_row;
BEGIN
    IF NOT options.shares_ties THEN
        RETURN knn._first_k(candidates, options.k);
    END IF;
    FOREACH each IN ARRAY candidates LOOP
        IF each.distance > knn._lookahead(previous) THEN
            EXIT WHEN rows_seen >= options.k;
        ELSIF each.distance > previous THEN
            RETURN ARRAY(SELECT ROW((c).row_ctid, (c).id, (c).integer_id, (c).target, tie_distance, (c).lower_bound, (c).data,
                                    (c).count)::knn._candidate_row
                         FROM knn._tie_distances(candidates, options.k) AS tied (c, tie_distance));
        END IF;
        previous := each.distance;
        rows_seen := rows_seen + each.count;
        selected := selected + 1;
    END LOOP;
    RETURN candidates[:selected];
END $$;
