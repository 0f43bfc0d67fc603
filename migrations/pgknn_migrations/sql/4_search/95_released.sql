-- The read functions as release 0.1 declared them. A user's view refers to a function by OID, so the upgrade that gave these
-- more arguments renamed the old ones instead of dropping them. Nothing else calls them.

CREATE OR REPLACE FUNCTION knn._neighbors_0001(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                               exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS SETOF knn.neighbor LANGUAGE sql STABLE ROWS 10 AS 'SELECT * FROM knn.neighbors($1, $2, $3, $4, $5, $6)';

CREATE OR REPLACE FUNCTION knn._neighbors_of_0001(dataset text, id anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                                  exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS SETOF knn.neighbor LANGUAGE sql STABLE ROWS 10 AS 'SELECT * FROM knn.neighbors_of($1, $2, $3, $4, $5, $6)';

CREATE OR REPLACE FUNCTION knn._votes_0001(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                           exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS TABLE (label text, share float8) LANGUAGE sql STABLE ROWS 3 AS 'SELECT * FROM knn.votes($1, $2, $3, $4, $5, $6)';

CREATE OR REPLACE FUNCTION knn._predict_0001(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                             exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS 'SELECT knn.predict($1, $2, $3, $4, $5, $6)';

CREATE OR REPLACE FUNCTION knn._predict_value_0001(dataset text, query anycompatible, k int DEFAULT NULL, filter jsonb DEFAULT NULL,
                                                   exact boolean DEFAULT false, settings jsonb DEFAULT NULL)
RETURNS float8 LANGUAGE sql STABLE AS 'SELECT knn.predict_value($1, $2, $3, $4, $5, $6)';
